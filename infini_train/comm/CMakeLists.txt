target_include_directories(infini_train SYSTEM PRIVATE ${GLOO_INCLUDE_DIR})
target_link_libraries(infini_train PRIVATE ${GLOO_LIBRARY})

if(USE_MPI)
  target_sources(infini_train PRIVATE mpi/mpi.cc)
  target_link_libraries(infini_train PRIVATE ${MPI_C_LIBRARIES})
  set_source_files_properties(mpi/mpi.cc TARGET_DIRECTORY infini_train PROPERTIES
    INCLUDE_DIRECTORIES "${MPI_C_INCLUDE_DIRS}" COMPILE_DEFINITIONS OMPI_SKIP_MPICXX)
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
