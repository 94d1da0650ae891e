"""The tests in `live/` import PyTorch, so they are collected only with `-m pytorch`."""


def pytest_ignore_collect(collection_path, config):
    return (collection_path.name == "live" and config.option.markexpr != "pytorch") or None
