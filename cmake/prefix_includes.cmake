# Runs at installation, after the headers are copied. In the source tree they name each other from its root.
# Installed, they do so from include/, so one -I finds them all and a user's own ir/ or dsl/ cannot shadow them.

list(SUBLIST CMAKE_INSTALL_MANIFEST_FILES ${lanewise_first_header} -1 lanewise_headers)
foreach(header IN LISTS lanewise_headers)
  file(READ "$ENV{DESTDIR}${header}" text)
  string(REGEX REPLACE "#include \"(ir|dsl|codegen|targets)/" "#include \"lanewise/\\1/" text "${text}")
  file(WRITE "$ENV{DESTDIR}${header}" "${text}")
endforeach()
