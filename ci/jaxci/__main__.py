from jaxci.cli.main import main

main()
