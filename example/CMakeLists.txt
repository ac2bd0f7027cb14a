file(GLOB sources CONFIGURE_DEPENDS common/*.cc)
add_library(language_model_program OBJECT ${sources})
target_link_libraries(language_model_program PUBLIC infini_program)

foreach(program gpt2 llama3)
  add_executable(${program} ${program}/main.cc)
  target_link_libraries(${program} PRIVATE language_model_program)
endforeach()

add_executable(mnist mnist/main.cc mnist/files.cc)
target_link_libraries(mnist PRIVATE infini_program)

add_executable(regression library/regression.cc)
target_link_libraries(regression PRIVATE infini_train::infini_train)
