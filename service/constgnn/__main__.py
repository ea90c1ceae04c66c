from constgnn.cli import main

main()
