file(GLOB sources CONFIGURE_DEPENDS */*.cc)
list(FILTER sources EXCLUDE REGEX "/(programs|fuzz)/[^/]*$")
add_executable(unit_tests ${sources} fuzz/fuzz_test.cc)
target_link_libraries(unit_tests PRIVATE infini_train fuzz_targets GTest::gmock GTest::gtest_main ZLIB::ZLIB)
target_compile_definitions(unit_tests PRIVATE INFINI_TRAIN_SOURCE_DIR="${PROJECT_SOURCE_DIR}")
# Test bodies only call the library, and unoptimised they compile in half the time.
target_compile_options(unit_tests PRIVATE -O0)

file(GLOB sources CONFIGURE_DEPENDS fuzz/*_target.cc)
add_library(fuzz_targets STATIC ${sources} fuzz/folder.cc fuzz/target.cc)
target_link_libraries(fuzz_targets PUBLIC infini_train PRIVATE ZLIB::ZLIB)
target_compile_options(fuzz_targets PRIVATE $<$<CONFIG:Release>:-O0>)
# Only the preset `fuzz` can link it.
add_executable(fuzz EXCLUDE_FROM_ALL fuzz/main.cc)
target_link_libraries(fuzz PRIVATE fuzz_targets -fsanitize=fuzzer)

include(GoogleTest)
gtest_discover_tests(unit_tests DISCOVERY_MODE PRE_TEST NO_PRETTY_VALUES)

# Each test/programs/*_test.py is a unittest script that runs the built programs, most of them beside
# PyTorch or Transformers. Exit status 77 says that it had to skip.
find_program(ORACLE_PYTHON python3 HINTS ${PROJECT_SOURCE_DIR}/.venv/bin)
if(INFINI_TRAIN_BUILD_PROGRAMS AND ORACLE_PYTHON)
  add_executable(dump_logits programs/dump_logits.cc)
  target_link_libraries(dump_logits PRIVATE infini_train)
  file(GLOB scripts CONFIGURE_DEPENDS programs/*_test.py)
  foreach(script ${scripts})
    cmake_path(GET script STEM name)
    add_test(NAME programs.${name} COMMAND ${ORACLE_PYTHON} ${script})
    set_tests_properties(programs.${name} PROPERTIES
      ENVIRONMENT INFINI_TRAIN_BUILD=${PROJECT_BINARY_DIR} SKIP_RETURN_CODE 77)
  endforeach()
endif()

if(INFINI_TRAIN_BUILD_PROGRAMS)
  add_test(NAME programs.regression COMMAND regression)
  set_tests_properties(programs.regression PROPERTIES PASS_REGULAR_EXPRESSION "mean squared error 0\\.00")
endif()

# The code of the pages in docs/ that follow `expected` compiles, and the program among it prints that.
function(add_docs_test name expected)
  list(TRANSFORM ARGN PREPEND ${PROJECT_SOURCE_DIR}/docs/ OUTPUT_VARIABLE pages)
  add_custom_command(OUTPUT ${name}.cc DEPENDS docs/extract.py ${pages}
    COMMAND ${ORACLE_PYTHON} ${CMAKE_CURRENT_SOURCE_DIR}/docs/extract.py ${name}.cc ${pages})
  add_executable(${name} ${name}.cc)
  target_link_libraries(${name} PRIVATE infini_train)
  target_compile_options(${name} PRIVATE -O0)
  set_target_properties(${name} PROPERTIES EXPORT_COMPILE_COMMANDS OFF)  # Nothing to lint.
  add_test(NAME docs.${name} COMMAND ${name})
  set_tests_properties(docs.${name} PROPERTIES PASS_REGULAR_EXPRESSION "${expected}")
endfunction()

if(ORACLE_PYTHON)
  add_docs_test(getting_started "13\\.0, 24\\.0, 35\\.0.*6\\.0, 6\\.0.*accuracy 0\\.9[6-9]"
    getting-started.md from-pytorch.md checkpoints.md distributed.md fine-tuning.md generation.md models.md)
  add_docs_test(debugging "sums to 6.*not finite: linear, output 0" debugging.md)
  add_docs_test(extending "gradient -2" extending.md)
  add_docs_test(launching "2 . 3 = 5" launching.md)
endif()
