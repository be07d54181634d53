# The target python_module leaves an importable package in this folder of the build tree.

find_package(Python 3.11 REQUIRED COMPONENTS Interpreter Development.Module)

# pybind11 and DLPack come from the system, or from the interpreter's packages. PyPI has no package of DLPack's
# header alone; cuda-core ships an unchanged copy, and nothing else of it is used.
execute_process(COMMAND ${Python_EXECUTABLE} -c "import sys; print(*sys.path[1:], sep=';', end='')"
                OUTPUT_VARIABLE python_path COMMAND_ERROR_IS_FATAL ANY)
find_package(pybind11 3.0 CONFIG REQUIRED HINTS ${python_path})
find_path(DLPACK_DIRECTORY dlpack.h REQUIRED HINTS ${python_path} PATH_SUFFIXES cuda/core/cu13/_include dlpack)

set(package ${CMAKE_CURRENT_BINARY_DIR}/lanewise)
file(GLOB sources CONFIGURE_DEPENDS *.cpp)
pybind11_add_module(python_module NO_EXTRAS ${sources})
target_include_directories(python_module SYSTEM PRIVATE ${DLPACK_DIRECTORY})
# Only a call's path needs speed, and pybind11 is slow to optimise.
set_source_files_properties(expressions.cpp tensors.cpp computes.cpp ops.cpp schedules.cpp reports.cpp arrays.cpp
                            devices.cpp knobs.cpp building.cpp tuning.cpp
                            PROPERTIES COMPILE_OPTIONS $<$<CONFIG:Release>:-O1>)
target_compile_definitions(python_module PRIVATE LANEWISE_VERSION="${PROJECT_VERSION}")
target_link_libraries(python_module PRIVATE lanewise::compiler fmt::fmt)
set_target_properties(python_module PROPERTIES OUTPUT_NAME _native LIBRARY_OUTPUT_DIRECTORY ${package}
                                               INSTALL_RPATH $ORIGIN EXCLUDE_FROM_ALL ON)

file(MAKE_DIRECTORY ${package})
file(GLOB package_files CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR}/lanewise lanewise/*.py*
     lanewise/py.typed)
list(APPEND package_files _aten)
foreach(name ${package_files})
  file(CREATE_LINK ${CMAKE_CURRENT_SOURCE_DIR}/lanewise/${name} ${package}/${name} SYMBOLIC)
endforeach()

# torch.compile finds its back ends in the metadata of packages.
file(STRINGS ${PROJECT_SOURCE_DIR}/pyproject.toml backend REGEX "^lanewise = ")
string(REPLACE "\"" "" backend "${backend}")
set(metadata ${CMAKE_CURRENT_BINARY_DIR}/lanewise.dist-info)
file(WRITE ${metadata}/METADATA "Metadata-Version: 2.1\nName: lanewise\nVersion: ${PROJECT_VERSION}\n")
file(WRITE ${metadata}/entry_points.txt "[torch_dynamo_backends]\n${backend}\n")

add_notice(pybind11 BSD-3-Clause WHEEL_ONLY FROM ${pybind11_INCLUDE_DIR}/pybind11/pybind11.h)
add_notice(DLPack Apache-2.0 WHEEL_ONLY FROM ${DLPACK_DIRECTORY}/dlpack.h)
if(LANEWISE_MANYLINUX)
  include(${PROJECT_SOURCE_DIR}/cmake/manylinux/module.cmake)
else()
  # This wheel needs the C and C++ libraries of the system that built it, and its tag promises no other.
  install(TARGETS python_module lanewise_compiler lanewise_runtime
          LIBRARY DESTINATION lanewise COMPONENT wheel EXCLUDE_FROM_ALL)
  install(IMPORTED_RUNTIME_ARTIFACTS fmt::fmt LIBRARY DESTINATION lanewise COMPONENT wheel EXCLUDE_FROM_ALL)
endif()

if(LANEWISE_TESTS)
  add_executable(run_saved EXCLUDE_FROM_ALL ${PROJECT_SOURCE_DIR}/tests/python/run_saved.cpp)
  target_link_libraries(run_saved PRIVATE lanewise::runtime)
  add_executable(print_sgemm EXCLUDE_FROM_ALL ${PROJECT_SOURCE_DIR}/tests/python/print_sgemm.cpp)
  target_link_libraries(print_sgemm PRIVATE lanewise::compiler)
  add_dependencies(python_module run_saved print_sgemm)
endif()
