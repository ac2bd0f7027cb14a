if(NOT USE_CUDA)
  target_sources(infini_train PRIVATE absent.cc)
  return()
endif()

file(GLOB sources CONFIGURE_DEPENDS *.cc *.cu)
list(FILTER sources EXCLUDE REGEX /absent.cc$)
target_sources(infini_train PRIVATE ${sources})
target_link_libraries(infini_train PRIVATE CUDA::cudart_static CUDA::cublasLt)
