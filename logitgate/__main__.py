from logitgate.cli import main

main()
