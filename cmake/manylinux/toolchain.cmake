# Builds against glibc 2.28, with the conda-forge packages that `./dev wheel` installs in LANEWISE_TOOLCHAIN.

list(APPEND CMAKE_TRY_COMPILE_PLATFORM_VARIABLES LANEWISE_TOOLCHAIN)
set(CMAKE_C_COMPILER ${LANEWISE_TOOLCHAIN}/bin/x86_64-conda-linux-gnu-gcc)
set(CMAKE_CXX_COMPILER ${LANEWISE_TOOLCHAIN}/bin/x86_64-conda-linux-gnu-g++)
list(PREPEND CMAKE_PREFIX_PATH ${LANEWISE_TOOLCHAIN})
set(LANEWISE_MANYLINUX ON)

# conda-forge has no libclc and no static Boost.Context. The system's serve, as bitcode and assembly use no C library.
file(GLOB LANEWISE_BOOST_CONTEXT /usr/lib/x86_64-linux-gnu/libboost_context.a)
file(GLOB LANEWISE_LIBCLC /usr/lib/clc/nvptx64--.bc)
file(GLOB LANEWISE_ROCM_BITCODE /usr/lib/x86_64-linux-gnu/amdgcn/bitcode)
if(NOT LANEWISE_BOOST_CONTEXT OR NOT LANEWISE_LIBCLC OR NOT LANEWISE_ROCM_BITCODE)
  message(FATAL_ERROR "The wheel needs Debian's libboost-context-dev, libclc-22 and rocm-device-libs.")
endif()
# Through a link, as the rest of /usr/include describes a newer glibc.
set(LANEWISE_BOOST_HEADERS ${LANEWISE_TOOLCHAIN}/system-include)
if(NOT EXISTS ${LANEWISE_BOOST_HEADERS}/boost)
  file(MAKE_DIRECTORY ${LANEWISE_BOOST_HEADERS})
  file(CREATE_LINK /usr/include/boost ${LANEWISE_BOOST_HEADERS}/boost SYMBOLIC)
endif()
