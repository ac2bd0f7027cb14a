add_library(infini_program STATIC common/program.cc)
target_link_libraries(infini_program PUBLIC infini_train gflags PkgConfig::glog)

add_executable(infini_tokenize infini_tokenize/main.cc)
target_link_libraries(infini_tokenize PRIVATE infini_program)

add_executable(infini_run infini_run/main.cc infini_run/node.cc infini_run/output_relay.cc infini_run/ranks.cc)
target_link_libraries(infini_run PRIVATE infini_program)

add_executable(collectives_bench bench/collectives_bench.cc)
target_link_libraries(collectives_bench PRIVATE infini_program)

if(INFINI_TRAIN_BUILD_TESTS)
  add_executable(op_bench bench/op_bench.cc)
  target_link_libraries(op_bench PRIVATE infini_train benchmark::benchmark)
  add_executable(run_ops bench/run_ops.cc)
  target_link_libraries(run_ops PRIVATE infini_train)
  target_compile_options(run_ops PRIVATE -O0)
endif()
