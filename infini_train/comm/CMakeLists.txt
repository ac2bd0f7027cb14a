target_link_libraries(infini_train PRIVATE infini_train::gloo)

if(USE_MPI)
  target_sources(infini_train PRIVATE mpi/mpi.cc)
  target_link_libraries(infini_train PRIVATE $<INSTALL_INTERFACE:MPI::MPI_CXX> "$<BUILD_INTERFACE:${MPI_CXX_LIBRARIES}>")
  # Only this file needs MPI's headers.
  set_source_files_properties(mpi/mpi.cc TARGET_DIRECTORY infini_train PROPERTIES
    INCLUDE_DIRECTORIES "${MPI_CXX_INCLUDE_DIRS}" COMPILE_DEFINITIONS "${MPI_CXX_COMPILE_DEFINITIONS}")
else()
  target_sources(infini_train PRIVATE mpi/absent.cc)
endif()

if(USE_NCCL)
  target_sources(infini_train PRIVATE nccl/nccl.cc nccl/watchdog.cc)
  target_include_directories(infini_train SYSTEM PRIVATE ${NCCL_INCLUDE_DIR})
  target_link_libraries(infini_train PRIVATE ${CMAKE_DL_LIBS})
else()
  target_sources(infini_train PRIVATE nccl/absent.cc)
endif()
