file(GLOB sources CONFIGURE_DEPENDS *.cc)
if(USE_ONEDNN)
  list(FILTER sources EXCLUDE REGEX _absent.cc$)
  target_link_libraries(infini_train PRIVATE infini_train::dnnl)
else()
  list(FILTER sources EXCLUDE REGEX _onednn.cc$)
endif()
target_sources(infini_train PRIVATE ${sources})

# Without the first two, GCC vectorises no loop that holds a square root or a select. Neither changes a result.
target_compile_options(infini_train PRIVATE "$<$<COMPILE_LANGUAGE:CXX>:-fno-math-errno;-fno-trapping-math>")
if(CMAKE_SYSTEM_PROCESSOR STREQUAL x86_64)
  target_compile_options(infini_train PRIVATE "$<$<COMPILE_LANGUAGE:CXX>:-march=x86-64-v3>")
endif()
