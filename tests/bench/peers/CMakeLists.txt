# SPDX-License-Identifier: Apache-2.0
# The tests build only the harness. `run build` asks for bench-peers, which adds a module in
# lib/peers/ for each peer that can be compiled here.

function(peers_module name)
  add_library(peers_${name} MODULE ${ARGN})
  target_include_directories(peers_${name} PRIVATE ${PROJECT_SOURCE_DIR})
  set_target_properties(peers_${name} PROPERTIES PREFIX "" OUTPUT_NAME ${name} LINKER_LANGUAGE C
                        LIBRARY_OUTPUT_DIRECTORY ${CMAKE_LIBRARY_OUTPUT_DIRECTORY}/peers)
  target_link_options(peers_${name} PRIVATE -Wl,--as-needed -Wl,-z,defs)
  add_dependencies(bench-peers peers_${name})
endfunction()

# With the flags that FlashInfer's own builder gives, and no warnings for code that is not ours.
# Any further arguments go to nvcc.
function(peers_cuda_module name)
  set(object ${CMAKE_CURRENT_BINARY_DIR}/${name}.o)
  set(flags ${CORDEE_NVCC_FLAGS})
  list(REMOVE_ITEM flags -Werror all-warnings)
  add_custom_command(
    OUTPUT ${object}
    COMMAND ${CUDAToolkit_NVCC_EXECUTABLE} ${flags} -use_fast_math --expt-relaxed-constexpr -DNDEBUG
            -DFLASHINFER_RELEASE="${CORDEE_FLASHINFER_RELEASE}" -I${PROJECT_SOURCE_DIR}
            -isystem ${CORDEE_FLASHINFER}/include -isystem ${CORDEE_FLASHINFER}/spdlog/include
            ${ARGN} -Xcompiler -fPIC -MD -MF ${object}.d -c -o ${object}
            ${CMAKE_CURRENT_SOURCE_DIR}/${name}.cu
    DEPENDS ${name}.cu
    DEPFILE ${object}.d
    COMMENT "Compiling ${name}"
    VERBATIM)
  peers_module(${name} EXCLUDE_FROM_ALL ${object})
  target_link_libraries(peers_${name} PRIVATE CUDA::cudart_static stdc++ m)
endfunction()

# Python cannot load a sanitised library.
if(CORDEE_SANITIZE)
  return()
endif()

add_custom_target(bench-peers)
peers_module(harness harness.c cordee.c experts.c fp8.c)
target_link_libraries(peers_harness PRIVATE cordee_cli_objects)
target_link_options(peers_harness PRIVATE -Wl,--wrap=bench_agrees)
if(CORDEE_HAVE_CUDA AND TARGET CUDA::cublas)
  target_sources(peers_harness PRIVATE decode.c)
  target_compile_definitions(peers_harness PRIVATE HARNESS_GPU=1)
  set_target_properties(peers_harness PROPERTIES BUILD_RPATH ${CUDAToolkit_LIBRARY_DIR})
else()
  target_compile_definitions(peers_harness PRIVATE HARNESS_GPU=0)
endif()

pkg_check_modules(OPEN_MPI QUIET IMPORTED_TARGET ompi-c)
if(OPEN_MPI_FOUND)
  peers_module(mpi EXCLUDE_FROM_ALL mpi.c)
  target_link_libraries(peers_mpi PRIVATE PkgConfig::OPEN_MPI)
endif()
if(CORDEE_HAVE_CUDA)
  peers_module(nccl EXCLUDE_FROM_ALL nccl.c)
  target_link_libraries(peers_nccl PRIVATE CUDA::cudart_static)
  add_dependencies(peers_nccl cordee_nccl)
endif()
# `run build` sets CORDEE_FLASHINFER to the data folder of the unpacked package.
if(CORDEE_HAVE_CUDA AND CORDEE_FLASHINFER)
  peers_cuda_module(flashinfer)
  peers_cuda_module(vllm)
  set(internal ${CORDEE_FLASHINFER}/csrc/nv_internal)
  peers_cuda_module(flashinfer_experts -DENABLE_BF16 -isystem ${CORDEE_FLASHINFER}
                    -isystem ${CORDEE_FLASHINFER}/cutlass/include -isystem ${internal}
                    -isystem ${internal}/include)
endif()
