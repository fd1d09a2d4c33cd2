from hkd.cli import main

main()
