if(NOT USE_CUDA)
  target_sources(infini_train PRIVATE absent.cc)
  return()
endif()

file(GLOB sources CONFIGURE_DEPENDS *.cc *.cu)
list(FILTER sources EXCLUDE REGEX /absent.cc$)
target_sources(infini_train PRIVATE ${sources})
target_link_libraries(infini_train PRIVATE CUDA::cudart_static CUDA::cublasLt)
if(fmt_VERSION VERSION_LESS 10)
  # Older fmt turns constexpr off for nvcc, and then fails its own C++20 checks.
  target_compile_definitions(infini_train PUBLIC $<$<COMPILE_LANGUAGE:CUDA>:FMT_USE_CONSTEXPR=1>)
endif()
