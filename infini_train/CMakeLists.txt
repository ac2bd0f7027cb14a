file(GLOB sources CONFIGURE_DEPENDS */*.cc)
add_library(infini_train ${sources})
add_library(infini_train::infini_train ALIAS infini_train)

target_compile_features(infini_train PUBLIC cxx_std_20)
target_include_directories(infini_train PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}>)
set_target_properties(infini_train PROPERTIES SOVERSION ${PROJECT_VERSION_MAJOR}.${PROJECT_VERSION_MINOR})
target_link_libraries(infini_train
  PUBLIC fmt::fmt nlohmann_json::nlohmann_json
  PRIVATE PkgConfig::glog PkgConfig::pcre2 PkgConfig::utf8proc Threads::Threads ZLIB::ZLIB)
set_source_files_properties(core/profiler.cc PROPERTIES
  COMPILE_DEFINITIONS INFINI_TRAIN_PROFILE_MODE=$<BOOL:${PROFILE_MODE}>)
if(USE_OMP)
  target_link_libraries(infini_train PRIVATE OpenMP::OpenMP_CXX)
  # For users' ops, since the kernel templates in the headers have parallel loops.
  target_link_libraries(infini_train INTERFACE $<INSTALL_INTERFACE:OpenMP::OpenMP_CXX>)
  if(NOT PROJECT_IS_TOP_LEVEL)
    target_link_libraries(infini_train INTERFACE OpenMP::OpenMP_CXX)
  endif()
else()
  target_compile_options(infini_train PRIVATE "$<$<COMPILE_LANGUAGE:CXX>:-fopenmp-simd;-Wno-unknown-pragmas>")
endif()

add_subdirectory(comm)
add_subdirectory(kernels/cpu)
add_subdirectory(kernels/cuda)

# A unity build joins the C++ files of each folder. Across layers, names such as Reshape and raw::Reshape would
# clash. The CPU's kernels are joined only for the linter, since that would change what is inlined into them.
set_target_properties(infini_train PROPERTIES UNITY_BUILD_MODE GROUP)
get_target_property(sources infini_train SOURCES)
list(FILTER sources INCLUDE REGEX "\\.cc$")
if(NOT INFINI_TRAIN_LINT)
  list(FILTER sources EXCLUDE REGEX "/kernels/cpu/[^/]*$")
endif()
foreach(source ${sources})
  cmake_path(GET source PARENT_PATH folder)
  cmake_path(GET folder FILENAME group)
  set_source_files_properties(${source} PROPERTIES UNITY_GROUP ${group})
endforeach()
