# Installs the build tree BUILD under WORK, inspects the libraries, and builds and runs a user's project there.

function(run)
  execute_process(COMMAND ${ARGN} WORKING_DIRECTORY ${WORK} OUTPUT_VARIABLE output ERROR_VARIABLE errors
                  RESULT_VARIABLE status)
  if(NOT status EQUAL 0)
    message(FATAL_ERROR "${ARGN} failed (${status}):\n${output}${errors}")
  endif()
  set(output "${output}" PARENT_SCOPE)
endfunction()

file(REMOVE_RECURSE ${WORK})
file(MAKE_DIRECTORY ${WORK})
run(${CMAKE_COMMAND} --install ${BUILD} --prefix ${WORK}/installed --strip)
file(RENAME ${WORK}/installed ${WORK}/moved)
file(GLOB_RECURSE runtime ${WORK}/moved/liblanewise_runtime.so)
file(GLOB_RECURSE compiler ${WORK}/moved/liblanewise_compiler.so)

foreach(library ${runtime} ${compiler})
  run(${NM} --dynamic --demangle ${library})
  # Our own functions may mention LLVM's types, but no symbol may belong to it.
  if(output MATCHES "\n[0-9a-f ]+ [A-Za-z] ([a-zA-Z ]+ )?(llvm::|lld::|LLVM)[^\n]*")
    message(FATAL_ERROR "${library} exports or needs ${CMAKE_MATCH_0}")
  endif()
endforeach()
foreach(name LLVM LLD ROCm-Device-Libs Boost.Context fmt nlohmann_json OpenCL-Headers xxHash zlib zstd)
  file(READ ${WORK}/moved/share/doc/lanewise/third-party/${name}.txt notice)
  if(NOT notice MATCHES "Copyright")
    message(FATAL_ERROR "the notice of ${name} has no licence text")
  endif()
endforeach()
file(SIZE ${runtime} bytes)
if(RELEASE AND bytes GREATER 2000000)
  message(FATAL_ERROR "the runtime library has ${bytes} bytes")
endif()

run(${CMAKE_COMMAND} -S ${CMAKE_CURRENT_LIST_DIR} -B user -G ${GENERATOR} -DCMAKE_PREFIX_PATH=${WORK}/moved
    -DCMAKE_CXX_COMPILER=${COMPILER} "-DCMAKE_CXX_FLAGS=${FLAGS}")
run(${CMAKE_COMMAND} --build user)
# The plain command of docs/deployment.md.
cmake_path(GET runtime PARENT_PATH libraries)
separate_arguments(flags UNIX_COMMAND "${FLAGS}")
run(${COMPILER} ${flags} -std=c++20 ${CMAKE_CURRENT_LIST_DIR}/deploy.cpp -I${WORK}/moved/include -L${libraries}
    -Wl,-rpath,${libraries} -llanewise_runtime)

set(ENV{LANEWISE_CACHE} off)
set(targets host opencl:generic cuda:sm_80)
run(user/compile ${targets})
file(REMOVE ${compiler})
run(./a.out host)
run(user/deploy ${targets})
if(NOT output MATCHES "host is right, and refuses: .*argument 'B': expected shape")
  message(FATAL_ERROR "unexpected output: ${output}")
endif()
file(REMOVE_RECURSE ${WORK})
