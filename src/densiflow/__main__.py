from densiflow.cli.main import main

main()
