# The tests that need more than the program for this folder gives.

target_include_directories(runtime_tests SYSTEM PRIVATE ${LANEWISE_OPENCL_HEADERS})

find_path(LANEWISE_HIP_HEADERS hip/hip_runtime_api.h PATHS /opt/rocm/include)
if(LANEWISE_HIP_HEADERS)
  add_library(hip_stand_in SHARED launcher/stand_in.cpp launcher/hip_stand_in.cpp)
  target_include_directories(hip_stand_in PRIVATE ${PROJECT_SOURCE_DIR})
  target_include_directories(hip_stand_in SYSTEM PRIVATE ${LANEWISE_HIP_HEADERS})
  target_compile_definitions(hip_stand_in PRIVATE __HIP_PLATFORM_AMD__)
  # The launcher passes every handle as void*, which the C ABI allows and UBSan would report.
  target_compile_options(hip_stand_in PRIVATE $<$<CXX_COMPILER_ID:Clang>:-fno-sanitize=function>)

  add_test_program(launcher_tests launcher/launcher_test.cpp)
  target_link_libraries(launcher_tests PRIVATE hip_stand_in)
  target_compile_definitions(launcher_tests PRIVATE STAND_IN_NAME="$<TARGET_SONAME_FILE_NAME:hip_stand_in>")
  add_test(NAME Launcher.SuitsTheCodeObjectToHip7 COMMAND launcher_tests --gtest_filter=*.SuitsTheCodeObject*)
  set_tests_properties(Launcher.SuitsTheCodeObjectToHip7 PROPERTIES ENVIRONMENT STAND_IN_HIP_VERSION=70051831)
else()
  message(WARNING "HIP's headers were not found, so the launcher's tests are left out.")
endif()

if(NOT LANEWISE_SANITIZE)
  add_test(NAME Package.ServesASeparateProject
           COMMAND ${CMAKE_COMMAND} -DBUILD=${PROJECT_BINARY_DIR} -DWORK=${CMAKE_CURRENT_BINARY_DIR}/package
                   -DNM=${CMAKE_NM} -DRELEASE=$<CONFIG:Release> -DGENERATOR=${CMAKE_GENERATOR}
                   -DCOMPILER=${CMAKE_CXX_COMPILER} "-DFLAGS=${CMAKE_CXX_FLAGS}"
                   -P ${CMAKE_CURRENT_SOURCE_DIR}/package/check.cmake)
endif()

add_test(NAME Programs.Demo COMMAND demo host)
add_test(NAME Programs.SgemmBenchmark COMMAND sgemm 127x65x33 host)
set_tests_properties(Programs.Demo Programs.SgemmBenchmark PROPERTIES ENVIRONMENT LANEWISE_CACHE=off)
