from allotd.cli.main import main

main(prog_name="allotd")
