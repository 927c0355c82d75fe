"""From a problem and a recipe to a program."""
