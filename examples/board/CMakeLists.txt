# cmake -B build --toolchain cortex-m.cmake -DCORE=cortex-m4 -DTfcompilePy_DIR="$(tfcompile-py --cmake_dir)"
# cmake --build build
# qemu-system-arm -M mps2-an386 -nographic -semihosting -kernel build/score
#
# For Helium, the core is cortex-m55 and the board mps3-an547.
cmake_minimum_required(VERSION 3.21)
project(score C)

find_package(TfcompilePy REQUIRED)
tfcompile_py_add_model(scorer CONFIG ../model/scorer.config.pbtxt)

add_executable(score ../model/main.c startup.c)
target_link_libraries(score PRIVATE scorer)
target_link_options(score PRIVATE --specs=rdimon.specs LINKER:-z,noexecstack -T "${CMAKE_CURRENT_SOURCE_DIR}/mps.ld")
