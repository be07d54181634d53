# Makes python_module the wheel's only binary. The libstdc++ of a manylinux_2_28 system is too old for C++20, so the
# module holds its own. That copy is hidden, and no C++ object or exception passes to another library.

# libgcc.a has the f16 conversions that an old libgcc_s lacks. The unwinder stays the process's own.
target_link_libraries(python_module PRIVATE lanewise::runtime gcc)
set(exports ${CMAKE_CURRENT_LIST_DIR}/exports.map)
target_link_options(python_module PRIVATE -static-libstdc++ LINKER:--version-script=${exports} LINKER:--build-id=sha1)
set_property(TARGET python_module APPEND PROPERTY LINK_DEPENDS ${exports})
# pybind11 modules of one compiler type, as PyTorch's may be, share containers and exception translators.
target_compile_definitions(python_module PRIVATE PYBIND11_COMPILER_TYPE="lanewise")

install(TARGETS python_module LIBRARY DESTINATION lanewise COMPONENT wheel EXCLUDE_FROM_ALL)
# conda-forge's GCC adds its own folder to every search path.
install(CODE "file(RPATH_REMOVE FILE \"\${CMAKE_INSTALL_PREFIX}/lanewise/$<TARGET_FILE_NAME:python_module>\")"
        COMPONENT wheel EXCLUDE_FROM_ALL)
add_notice(GCC-runtime "GPL-3.0-or-later WITH GCC-exception-3.1" WHEEL_ONLY
           TEXTS ${LANEWISE_TOOLCHAIN}/share/licenses/libstdc++/RUNTIME.LIBRARY.EXCEPTION
                 /usr/share/common-licenses/GPL-3)
