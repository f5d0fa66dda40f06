find_package(Threads REQUIRED)

nnc_embed(device_library cuda_device_files device/prelude.cuh device/copies.cuh device/gemm.cuh
          device/formats.cuh device/mma.cuh device/resident.cuh device/mma_rows.cuh
          device/attention_products.cuh device/attention.cuh device/pick.cuh
          device/direct.cuh device/direct_warps.cuh device/wgmma.cuh device/direct_warpgroups.cuh
          device/tensor_maps.cuh device/direct_lanes.cuh device/attention_warpgroups.cuh
          device/warp_chain.cuh device/slices.cuh device/fields.cuh)
nnc_component(cuda FOLDERS cost families SOURCES ${device_library}
              LINKS nnc_codegen Threads::Threads ${CMAKE_DL_LIBS})
if(NNC_HAVE_CUDA)
    target_compile_definitions(nnc_cuda PRIVATE NNC_NVRTC_PATH="${NNC_NVRTC_LIBRARY}")
endif()
if(NOT NNC_CUDA)
    target_compile_definitions(nnc_cuda PRIVATE NNC_WITHOUT_NVRTC)
endif()
