from netjail.cli import main

main()
