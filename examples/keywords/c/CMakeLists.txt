cmake_minimum_required(VERSION 3.20)
set(CMAKE_TOOLCHAIN_FILE ${CMAKE_CURRENT_SOURCE_DIR}/cortex-m4.cmake)
project(spot_keywords C ASM)

# Start-up and the linker script: the folder to replace for another chip.
set(board ${CMAKE_CURRENT_SOURCE_DIR}/../../c/firmware)

add_executable(firmware main.c clips.S ${board}/board.c)
target_include_directories(firmware PRIVATE ${board} ../data)
target_link_options(firmware PRIVATE -nostdlib -T${board}/link.ld -Wl,--gc-sections,-z,noexecstack)

# These two lines bring in the model.
add_subdirectory(../model/c keywords)
target_link_libraries(firmware PRIVATE keywords::model)

add_custom_target(run
    qemu-system-arm -machine mps2-an386 -display none -semihosting -icount shift=5 -kernel $<TARGET_FILE:firmware>)
