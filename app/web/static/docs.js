// Without `validatorUrl: null` the viewer may send the service's address to an online validator.
SwaggerUIBundle({ url: "openapi.json", dom_id: "#viewer", deepLinking: true, validatorUrl: null });
