"""The CMake project of a C library."""

from __future__ import annotations

from .library import CLibrary


def cmake_lists(library: CLibrary) -> str:
    name, lines = library.name, list[str]()
    if library.code.target.system != "windows":
        lines.append(f"target_link_libraries({name} INTERFACE -lm)")
        if library.task_count:
            lines.append(f"target_link_libraries({name} INTERFACE -pthread)")
    libraries = "".join(f"{line}\n" for line in lines)
    return f"""\
# Use it by add_subdirectory, and link the target `{name}`.
# Built by itself, it also gives the example and the self-test.
cmake_minimum_required(VERSION 3.15)
project({name} C)

add_library({name} STATIC IMPORTED GLOBAL)
set_target_properties({name} PROPERTIES
  IMPORTED_LOCATION "${{CMAKE_CURRENT_SOURCE_DIR}}/{name}.a"
  INTERFACE_INCLUDE_DIRECTORIES "${{CMAKE_CURRENT_SOURCE_DIR}}")
{libraries}
if(NOT CMAKE_CURRENT_SOURCE_DIR STREQUAL CMAKE_SOURCE_DIR)
  set(excluded EXCLUDE_FROM_ALL)
endif()
foreach(program example self_test)
  add_executable({name}_${{program}} ${{excluded}} ${{program}}.c)
  target_link_libraries({name}_${{program}} {name})
endforeach()
"""
