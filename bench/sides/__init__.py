"""The programs under test. Each method runs one timed command and checks what it did."""
