file(GLOB oracle_sources CONFIGURE_DEPENDS oracle/*.cpp)
list(FILTER oracle_sources EXCLUDE REGEX "_test\\.cpp$")
add_library(fuzz_oracle OBJECT ${oracle_sources})
target_link_libraries(fuzz_oracle PRIVATE lanewise::compiler fmt::fmt)

add_test_program(oracle_tests oracle/oracle_test.cpp)
target_link_libraries(oracle_tests PRIVATE fuzz_oracle)

file(GLOB sources CONFIGURE_DEPENDS *.cpp online/*.cpp problems/*.cpp programs/*.cpp steps/*.cpp)
add_executable(fuzz ${sources})
target_link_libraries(fuzz PRIVATE fuzz_oracle test_support nlohmann_json::nlohmann_json)
# So that it also runs from a folder that holds it and the libraries, on a machine with a GPU.
set_target_properties(fuzz PROPERTIES BUILD_RPATH $ORIGIN)

add_test(NAME Fuzz.Interpreter COMMAND fuzz --count 400 --runners simulate)
add_test(NAME Fuzz.OnlineReductions COMMAND fuzz --first 2000000000 --count 40 --runners simulate)
add_test(NAME Fuzz.CompiledOnlineReductions COMMAND fuzz --first 2000000040 --count 4 --runners compiled,build)
add_test(NAME Fuzz.Programs COMMAND fuzz --first 3000000000 --count 60 --runners simulate)
add_test(NAME Fuzz.CompiledPrograms COMMAND fuzz --first 3000000060 --count 6 --runners compiled,build)
add_test(NAME Fuzz.CompiledTargets COMMAND fuzz --first 400 --count 24 --runners compiled,build)
