hvd_component(hvd_rendezvous
  SOURCES agent_link.cpp backend_agreement.cpp launcher_variables.cpp polled_store.cpp rendezvous.cpp sockets.cpp
          tcp_store_client.cpp tcp_store_server.cpp
  PUBLIC hvd_backend_factory hvd_negotiation)
