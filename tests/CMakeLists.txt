find_package(GTest REQUIRED)
include(GoogleTest)

add_compile_options($<$<CONFIG:Release>:-O1>)

# One program for each folder. Helpers that several of them share are in support/.
file(GLOB support_sources CONFIGURE_DEPENDS support/*.cpp)
add_library(test_support OBJECT ${support_sources})
target_link_libraries(test_support PUBLIC lanewise::compiler fmt::fmt GTest::gmock GTest::gtest_main)

function(add_test_program name)
  add_executable(${name} ${ARGN})
  target_link_libraries(${name} PRIVATE test_support)
  # Optimising the tests themselves would take far longer than running them.
  target_compile_options(${name} PRIVATE $<$<CONFIG:Release>:-O0>)
  gtest_discover_tests(${name} DISCOVERY_MODE PRE_TEST DISCOVERY_TIMEOUT 60)
endfunction()

foreach(folder ir dsl codegen targets targets/runtime targets/tune)
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS ${folder}/*_test.cpp)
  list(FILTER sources EXCLUDE REGEX "/tests/${folder}/(runtime|tune|launcher)/")
  cmake_path(GET folder FILENAME name)
  add_test_program(${name}_tests ${sources})
endforeach()
foreach(program dsl_tests runtime_tests)
  target_compile_definitions(${program} PRIVATE LANEWISE_FORMAT_1="${CMAKE_CURRENT_SOURCE_DIR}/format_1")
endforeach()
add_subdirectory(targets)

add_subdirectory(fuzz)
