# `cmake --install` gives a package for find_package(lanewise).

include(CMakePackageConfigHelpers)
include(GNUInstallDirs)

install(CODE "list(LENGTH CMAKE_INSTALL_MANIFEST_FILES lanewise_first_header)")
install(DIRECTORY targets/include/lanewise/ ir dsl codegen targets DESTINATION ${CMAKE_INSTALL_INCLUDEDIR}/lanewise
        FILES_MATCHING PATTERN *.h PATTERN include EXCLUDE)
install(SCRIPT ${CMAKE_CURRENT_LIST_DIR}/prefix_includes.cmake)
install(TARGETS lanewise_runtime lanewise_compiler EXPORT lanewise INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})

# The libraries have no public dependencies, so the list of targets is the whole package.
set(package_directory ${CMAKE_INSTALL_LIBDIR}/cmake/lanewise)
install(EXPORT lanewise NAMESPACE lanewise:: FILE lanewiseConfig.cmake DESTINATION ${package_directory})
write_basic_package_version_file(lanewiseConfigVersion.cmake COMPATIBILITY SameMajorVersion)
install(FILES ${PROJECT_BINARY_DIR}/lanewiseConfigVersion.cmake DESTINATION ${package_directory})
