/* A quarter of the micro:bit's flash, and 12 of its 16 KiB of RAM. The log lies above this flash. */
MEMORY {
  FLASH : ORIGIN = 0, LENGTH = 64K
  RAM : ORIGIN = 0x20000000, LENGTH = 12K
}
