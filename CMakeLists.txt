cmake_minimum_required(VERSION 3.25)
project(lanewise VERSION 0.1.0 LANGUAGES C CXX)

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release)
endif()

option(LANEWISE_TESTS "Build the tests, tutorials and benchmarks" ${PROJECT_IS_TOP_LEVEL})
option(LANEWISE_PYTHON "Build the Python module" OFF)
option(LANEWISE_SANITIZE "Build with AddressSanitizer and UBSan" OFF)

add_compile_options(-Wall -Wextra -Wno-missing-field-initializers)
# GCC 12 sees overlapping copies in std::string that are not there.
add_compile_options($<$<CXX_COMPILER_ID:GNU>:-Wno-restrict>)
if(LANEWISE_SANITIZE)
  add_compile_options(-fsanitize=address,undefined -fno-sanitize-recover=all -fno-omit-frame-pointer)
  add_link_options(-fsanitize=address,undefined)
endif()

find_package(fmt REQUIRED)
find_package(nlohmann_json REQUIRED)
find_package(Threads REQUIRED)
find_path(LANEWISE_OPENCL_HEADERS CL/cl.h REQUIRED)
find_path(LANEWISE_XXHASH_HEADERS xxhash.h REQUIRED)

file(GLOB runtime_sources CONFIGURE_DEPENDS ir/support/*.cpp targets/runtime/*.cpp targets/*/driver/*.cpp)
file(GLOB_RECURSE compiler_sources CONFIGURE_DEPENDS ir/*.cpp dsl/*.cpp codegen/*.cpp targets/*.cpp)
list(REMOVE_ITEM compiler_sources ${runtime_sources})

foreach(part runtime compiler)
  add_library(lanewise_${part} SHARED ${${part}_sources})
  add_library(lanewise::${part} ALIAS lanewise_${part})
  set_target_properties(lanewise_${part} PROPERTIES EXPORT_NAME ${part} INSTALL_RPATH $ORIGIN)
  target_compile_features(lanewise_${part} PUBLIC cxx_std_20)
  target_link_libraries(lanewise_${part} PRIVATE fmt::fmt nlohmann_json::nlohmann_json Threads::Threads)
  # Calls within a library skip the symbol table, which shows in the time of a launch.
  target_compile_options(lanewise_${part} PRIVATE -fno-semantic-interposition)
  # The disk cache tells one build of the compiler from another by its build id.
  target_link_options(lanewise_${part} PRIVATE LINKER:-Bsymbolic-functions LINKER:--build-id=sha1)
endforeach()

target_include_directories(lanewise_runtime PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}>
                                                   $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/targets/include>)
target_include_directories(lanewise_runtime SYSTEM PRIVATE ${LANEWISE_OPENCL_HEADERS} ${LANEWISE_XXHASH_HEADERS})
target_link_libraries(lanewise_runtime PRIVATE ${CMAKE_DL_LIBS})
target_link_libraries(lanewise_compiler PUBLIC lanewise_runtime)
include(cmake/llvm.cmake)
include(cmake/install.cmake)

if(LANEWISE_TESTS)
  enable_testing()
  add_subdirectory(tests)
  add_subdirectory(tutorials)
  add_subdirectory(benchmarks)
endif()
if(LANEWISE_PYTHON)
  add_subdirectory(python)
endif()
