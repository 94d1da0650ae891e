from unified_frontend.backends.cpu.work import is_large
from unified_frontend.ir import dims

N = dims.symbol("n")


def test_frames_of_an_open_length_are_worth_threads():
    frames = (N - 400) // 320 + 1
    assert is_large(frames, 768, 768)
    assert not is_large(frames, 4)


def test_a_small_kernel_of_an_open_size_is_not():
    assert not is_large(N, 64)
    assert not is_large(N, 0, 768)
