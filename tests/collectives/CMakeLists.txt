file(GLOB sources CONFIGURE_DEPENDS *.c rig/*.c)
cordee_test(collectives SOURCES ${sources})
if(CORDEE_HAVE_CUDA)
  # Callers build with fast math, which must not change a bit of the results.
  cordee_embed_kernels(test-collectives caller_image rig/caller.cu --use_fast_math)
endif()
