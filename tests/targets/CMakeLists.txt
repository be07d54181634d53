# The tests that need more than the program for this folder gives.

target_include_directories(runtime_tests SYSTEM PRIVATE ${LANEWISE_OPENCL_HEADERS})

find_path(LANEWISE_HIP_HEADERS hip/hip_runtime_api.h PATHS /opt/rocm/include)
find_path(LANEWISE_CUDA_HEADERS cuda.h PATHS /usr/local/cuda/include)
if(LANEWISE_HIP_HEADERS)
  add_library(stand_in SHARED launcher/stand_in.cpp launcher/hip_stand_in.cpp)
  target_include_directories(stand_in PRIVATE ${PROJECT_SOURCE_DIR})
  target_include_directories(stand_in SYSTEM PRIVATE ${LANEWISE_HIP_HEADERS})
  target_compile_definitions(stand_in PRIVATE __HIP_PLATFORM_AMD__)
  # The launcher passes every handle as void*, which the C ABI allows and UBSan would report.
  target_compile_options(stand_in PRIVATE $<$<CXX_COMPILER_ID:Clang>:-fno-sanitize=function>)
  if(LANEWISE_CUDA_HEADERS)
    target_sources(stand_in PRIVATE launcher/cuda_stand_in.cpp)
    target_include_directories(stand_in SYSTEM PRIVATE ${LANEWISE_CUDA_HEADERS})
  endif()

  find_package(OpenCL REQUIRED)
  add_library(opencl_stand_in MODULE launcher/opencl_stand_in.cpp)
  target_link_options(opencl_stand_in PRIVATE LINKER:--no-as-needed)
  target_link_libraries(opencl_stand_in PRIVATE OpenCL::OpenCL ${CMAKE_DL_LIBS})

  file(GLOB launcher_sources CONFIGURE_DEPENDS launcher/*_test.cpp)
  add_test_program(launcher_tests ${launcher_sources})
  add_dependencies(launcher_tests opencl_stand_in)
  target_link_libraries(launcher_tests PRIVATE stand_in)
  target_include_directories(launcher_tests SYSTEM PRIVATE ${LANEWISE_OPENCL_HEADERS})
  target_compile_definitions(launcher_tests PRIVATE STAND_IN_NAME="$<TARGET_SONAME_FILE_NAME:stand_in>"
                             OPENCL_STAND_IN="$<TARGET_FILE:opencl_stand_in>"
                             LANEWISE_HAS_CUDA_STAND_IN=$<BOOL:${LANEWISE_CUDA_HEADERS}>)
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
