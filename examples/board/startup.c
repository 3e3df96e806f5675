/* What runs before main on a Cortex-M. The C library reaches the host's console and files by semihosting. */
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

extern char data_image[], data_start[], data_end[], __bss_start__[], __bss_end__[], stack_top[];
void initialise_monitor_handles(void);
int main(void);

void reset(void) {
#ifdef __ARM_FP
  *(volatile uint32_t *)0xE000ED88 |= 0xFu << 20; /* CPACR: switch on the FPU, and Helium with it. */
  __asm__ volatile("dsb\n isb");
#endif
  memcpy(data_start, data_image, (size_t)(data_end - data_start));
  memset(__bss_start__, 0, (size_t)(__bss_end__ - __bss_start__));
  initialise_monitor_handles();
  exit(main());
}

static void fault(void) { _Exit(70); }

__attribute__((section(".vectors"), used)) static const struct {
  void *stack;
  void (*handlers[3])(void);
} vectors = {stack_top, {reset, fault, fault}};
