# A project of its own, on an installed or unpacked infini_train:
#   cmake -S example/custom_op -B /tmp/custom_op -DCMAKE_PREFIX_PATH=THE_PACKAGE && cmake --build /tmp/custom_op
cmake_minimum_required(VERSION 3.22)
set(CMAKE_BUILD_TYPE Release CACHE STRING "Build type")
set(CMAKE_CUDA_ARCHITECTURES 80 CACHE STRING "GPUs; newer ones compile its PTX when the program starts")
project(custom_op LANGUAGES CXX)

find_package(infini_train 0.1 REQUIRED)

add_executable(custom_op main.cc snake.cc)
target_link_libraries(custom_op PRIVATE infini_train::infini_train)

if(infini_train_WITH_CUDA)
  enable_language(CUDA)
  set(CMAKE_CUDA20_STANDARD_COMPILE_OPTION -std=c++20)  # Before 3.25.2, CMake does not know this.
  set_target_properties(custom_op PROPERTIES CUDA_STANDARD 20 CUDA_EXTENSIONS OFF)
  target_sources(custom_op PRIVATE snake_cuda.cu)
  target_compile_definitions(custom_op PRIVATE CUSTOM_OP_CUDA)
endif()
