add_library(infini_program STATIC common/program.cc)
target_link_libraries(infini_program PUBLIC infini_train gflags PkgConfig::glog)

add_executable(infini_tokenize infini_tokenize/main.cc)
target_link_libraries(infini_tokenize PRIVATE infini_program)

if(INFINI_TRAIN_BUILD_TESTS)
  add_executable(op_bench bench/op_bench.cc)
  target_link_libraries(op_bench PRIVATE infini_train benchmark::benchmark)
endif()
