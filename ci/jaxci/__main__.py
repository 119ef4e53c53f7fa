from jaxci.sessions.command import main

main()
