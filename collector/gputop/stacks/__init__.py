"""What a frame's file and an operator's inputs tell."""
