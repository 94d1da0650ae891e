"""What the package needs of the operating system: files, memory, processes and a terminal."""
