# Shortens the compile of the rehearsal's llama.cpp. A model runs in ggml and libllama, which stay
# optimized; the server around them is not. llama_build.py has CMake include this file.

function(compile_quickly)
  # Set-up has compiled libllama from these sources, and llama_build.py copies that over this one.
  file(WRITE ${CMAKE_BINARY_DIR}/empty.cpp "")
  set_target_properties(llama PROPERTIES SOURCES ${CMAKE_BINARY_DIR}/empty.cpp)

  foreach(target llama-common mtmd server-context llama-server-impl cpp-httplib)
    target_compile_options(${target} PRIVATE -O0 -w)
    target_link_options(${target} PRIVATE -s)
  endforeach()

  # Without optimization, most of the time goes into the same headers, once for each file.
  set_target_properties(llama-common server-context llama-server-impl
    PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 32)
  # These files clash with others when compiled as one. If a new release adds such a file, list it.
  set_source_files_properties(common/chat.cpp common/json.cpp
    TARGET_DIRECTORY llama-common PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
endfunction()

cmake_language(DEFER CALL compile_quickly)
