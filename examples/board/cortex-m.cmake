# A toolchain file as board vendors write them. It says nothing about the model.
set(CMAKE_SYSTEM_NAME Generic)
set(CMAKE_SYSTEM_PROCESSOR arm)
set(CMAKE_C_COMPILER arm-none-eabi-gcc)
set(CMAKE_TRY_COMPILE_TARGET_TYPE STATIC_LIBRARY)
set(CORE cortex-m4 CACHE STRING "The value of -mcpu")
set(CMAKE_C_FLAGS_INIT "-mcpu=${CORE} -mthumb -mfloat-abi=hard")
