"""The commands. Each reads its flags, makes one library call and prints."""
