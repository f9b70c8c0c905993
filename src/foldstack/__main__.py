from foldstack.cli import main

main()
