# Links LLVM, LLD and the device libraries into lanewise_compiler, and Boost.Context into lanewise_runtime.
# All are static and hidden, so the result needs none of them installed and can share a process with others.

find_package(LLVM 22.1 CONFIG REQUIRED HINTS /usr/lib/llvm-22)
find_library(LANEWISE_ZLIB NAMES libz.a z REQUIRED)
find_library(LANEWISE_ZSTD NAMES libzstd.a zstd REQUIRED)
find_library(LANEWISE_BOOST_CONTEXT NAMES libboost_context.a boost_context REQUIRED)
find_path(LANEWISE_BOOST_HEADERS boost/context/detail/fcontext.hpp REQUIRED)
find_program(LANEWISE_LLVM_EXTRACT llvm-extract PATHS ${LLVM_TOOLS_BINARY_DIR} NO_DEFAULT_PATH REQUIRED)
find_path(LANEWISE_ROCM_BITCODE ocml.bc PATHS /opt/rocm PATH_SUFFIXES amdgcn/bitcode lib/amdgcn/bitcode
          ../lib/amdgcn/bitcode ../lib/${CMAKE_LIBRARY_ARCHITECTURE}/amdgcn/bitcode REQUIRED)
find_file(LANEWISE_LIBCLC nvptx64--.bc PATH_SUFFIXES ../lib/clc ../share/clc)

set(generated ${PROJECT_BINARY_DIR}/llvm)
file(MAKE_DIRECTORY ${generated})
# Objects leave the link, and so its options, to the target that takes them.
set(link_scope PRIVATE)
if(library_type STREQUAL OBJECT)
  set(link_scope INTERFACE)
endif()

# Defines the string_view lanewise::codegen::NAME_bitcode() as the functions of `library` that match `pattern`.
function(embed_bitcode name library pattern)
  set(bitcode ${generated}/${name}.bc)
  if(library)
    add_custom_command(OUTPUT ${bitcode} DEPENDS ${library} VERBATIM
      COMMAND ${LANEWISE_LLVM_EXTRACT} --recursive --rglob=. --rfunc=${pattern} ${library} -o ${bitcode})
  else()
    file(TOUCH ${bitcode})
  endif()
  configure_file(${CMAKE_CURRENT_FUNCTION_LIST_DIR}/embedded.cpp.in ${generated}/${name}.cpp @ONLY)
  set_source_files_properties(${generated}/${name}.cpp PROPERTIES OBJECT_DEPENDS ${bitcode})
  target_sources(lanewise_compiler PRIVATE ${generated}/${name}.cpp)
endfunction()

set(functions "(exp|exp2|log|log2|sin|cos|tanh|erf|pow|rsqrt|log1p|expm1|tan|asin|acos|atan|atan2|sinh|cosh|cbrt|hypot|erfc)")
embed_bitcode(ocml ${LANEWISE_ROCM_BITCODE}/ocml.bc "^__ocml_${functions}_f(32|64)$")
embed_bitcode(ockl ${LANEWISE_ROCM_BITCODE}/ockl.bc "^__ockl_printf_")
embed_bitcode(libclc ${LANEWISE_LIBCLC} "^_Z[0-9]${functions}[fd]+$")
if(NOT LANEWISE_LIBCLC)
  message(WARNING "libclc was not found, so CUDA kernels cannot use sin, cos, pow or the f64 math functions. "
                  "Set LANEWISE_LIBCLC to its nvptx64--.bc.")
endif()

# LLD starts every LLVM back end and resets LLVM's options on each link, which would race with threads that are
# compiling and triple the library's size. Its calls go to empty functions instead, and
# codegen/llvm/backends.cpp starts what it needs under the linker's name for the original, __real_NAME.
set(disabled _ZN4llvm2cl25ResetAllOptionOccurrencesEv
    _ZN4llvm2cl23ParseCommandLineOptionsEiPKPKcNS_9StringRefEPNS_11raw_ostreamEPNS_3vfs10FileSystemES2_b)
foreach(target ${LLVM_TARGETS_TO_BUILD})
  foreach(part TargetInfo Target TargetMC AsmPrinter AsmParser)
    list(APPEND disabled LLVMInitialize${target}${part})
  endforeach()
endforeach()
# These serve only link-time optimisation, which our objects never ask for.
list(APPEND disabled _Z18getPollyPluginInfov)
set(stubs "")
foreach(symbol ${disabled})
  string(APPEND stubs "int __wrap_${symbol}(void) { return 1; }\n")
  target_link_options(lanewise_compiler ${link_scope} -Wl,--wrap=${symbol})
endforeach()
file(CONFIGURE OUTPUT ${generated}/disabled.c CONTENT "${stubs}")
target_sources(lanewise_compiler PRIVATE ${generated}/disabled.c)

# The archives by path: the imported targets would bring along shared copies of LLVM, Z3 and libxml2.
file(GLOB archives ${LLVM_LIBRARY_DIR}/libLLVM*.a)
string(JOIN "|" other_targets ${LLVM_TARGETS_TO_BUILD})
string(REGEX REPLACE "(AMDGPU|NVPTX|${LLVM_NATIVE_ARCH})\\|" "" other_targets "${other_targets}|BOLT")
list(FILTER archives EXCLUDE REGEX "libLLVM(${other_targets}|Exegesis|TableGen|Fuzz)[^/]*$")
list(PREPEND archives ${LLVM_LIBRARY_DIR}/liblldELF.a ${LLVM_LIBRARY_DIR}/liblldCommon.a)

target_include_directories(lanewise_compiler SYSTEM PRIVATE ${LLVM_INCLUDE_DIRS})
target_link_libraries(lanewise_compiler PRIVATE -Wl,--start-group ${archives} -Wl,--end-group ${LANEWISE_ZSTD}
                                                ${LANEWISE_ZLIB} Threads::Threads ${CMAKE_DL_LIBS})
set(exports ${CMAKE_CURRENT_LIST_DIR}/exports.map)
target_link_options(lanewise_compiler PRIVATE LINKER:--version-script=${exports})
# A weak reference that stayed dynamic could bind to another copy of LLVM in the process.
target_link_options(lanewise_compiler ${link_scope}
                    LINKER:--gc-sections LINKER:--exclude-libs,ALL LINKER:-z,nodynamic-undefined-weak)
set_property(TARGET lanewise_compiler APPEND PROPERTY LINK_DEPENDS ${exports})

target_include_directories(lanewise_runtime SYSTEM PRIVATE ${LANEWISE_BOOST_HEADERS})
target_link_libraries(lanewise_runtime PRIVATE ${LANEWISE_BOOST_CONTEXT})
target_link_options(lanewise_runtime PRIVATE LINKER:--exclude-libs,ALL)
