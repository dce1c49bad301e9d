cmake_minimum_required(VERSION 3.15)
project(example C)

find_package(TensorFlow CONFIG REQUIRED)
add_executable(example ../c/example.c)
target_link_libraries(example TensorFlow::TensorFlow ${CMAKE_DL_LIBS})
install(TARGETS example)
