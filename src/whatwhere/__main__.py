from whatwhere.cli import program

program()
