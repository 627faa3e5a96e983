from demograft.cli import main

main()
