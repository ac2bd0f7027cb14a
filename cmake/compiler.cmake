# Language levels, warnings and GPU architectures for everything in this project.

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)

# Designated initializers leave optional fields out on purpose.
add_compile_options("$<$<COMPILE_LANGUAGE:CXX>:-Wall;-Wextra;-Wno-missing-field-initializers>")
if(INFINI_TRAIN_WERROR)
  add_compile_options("$<$<COMPILE_LANGUAGE:CXX>:-Werror>" "$<$<COMPILE_LANGUAGE:CUDA>:-Werror=all-warnings>")
endif()

if(USE_CUDA)
  enable_language(CUDA)
  # Spelled out because Debian 12's CMake knows neither C++20 nor sm_90a for nvcc.
  set(CMAKE_CUDA20_STANDARD_COMPILE_OPTION -std=c++20)
  set(CMAKE_CUDA_ARCHITECTURES OFF)
  set(INFINI_TRAIN_CUDA_TARGETS
      "-gencode=arch=compute_80,code=sm_80;-gencode=arch=compute_90a,code=sm_90a;-gencode=arch=compute_80,code=compute_80"
      CACHE STRING "nvcc flags that choose the GPUs: Ampere and Ada, Hopper, and PTX for newer cards")
  add_compile_options(
    "$<$<COMPILE_LANGUAGE:CUDA>:--expt-relaxed-constexpr;$<$<BOOL:${PROFILE_MODE}>:-lineinfo>;${INFINI_TRAIN_CUDA_TARGETS}>")
endif()
