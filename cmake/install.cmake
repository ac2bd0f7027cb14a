# Install rules, the relocatable package that find_package reads, and the archive that CPack makes of them.

include(CMakePackageConfigHelpers)
include(GNUInstallDirs)
set(package_dir ${CMAKE_INSTALL_LIBDIR}/cmake/infini_train)

target_include_directories(infini_train INTERFACE $<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>)
install(TARGETS infini_train EXPORT infini_train)
install(EXPORT infini_train NAMESPACE infini_train:: FILE targets.cmake DESTINATION ${package_dir})
install(DIRECTORY infini_train TYPE INCLUDE FILES_MATCHING REGEX "\\.(h|cuh)$")
install(DIRECTORY docs TYPE DOC)
install(FILES README.md TYPE DOC)

set(programs "")
if(INFINI_TRAIN_BUILD_PROGRAMS)
  set(programs gpt2 llama3 mnist infini_run infini_tokenize)
  install(TARGETS ${programs})
endif()
file(RELATIVE_PATH bin_to_lib ${CMAKE_INSTALL_FULL_BINDIR} ${CMAKE_INSTALL_FULL_LIBDIR})
set_target_properties(infini_train ${programs} PROPERTIES
  INSTALL_RPATH $ORIGIN/${bin_to_lib} INSTALL_RPATH_USE_LINK_PATH ON)

configure_file(cmake/infini_train-config.cmake.in infini_train-config.cmake @ONLY)
write_basic_package_version_file(infini_train-config-version.cmake COMPATIBILITY SameMinorVersion)
install(FILES third_party/dependencies.cmake ${PROJECT_BINARY_DIR}/infini_train-config.cmake
  ${PROJECT_BINARY_DIR}/infini_train-config-version.cmake DESTINATION ${package_dir})

if(PROJECT_IS_TOP_LEVEL)
  set(CPACK_GENERATOR TGZ)
  set(CPACK_PACKAGE_FILE_NAME infini_train-${PROJECT_VERSION}-linux-${CMAKE_SYSTEM_PROCESSOR})
  set(CPACK_STRIP_FILES ON)
  set(CPACK_SOURCE_GENERATOR "")
  include(CPack)
endif()
